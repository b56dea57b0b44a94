"""count_stacks.py PORT: an OTLP receiver that keeps nothing.

For each request it prints the number of samples, of those whose unwinding was not aborted,
and of those with frames of a language runtime.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.profiles.v1development import (
    profiles_service_pb2 as service,
)
from opentelemetry.proto.collector.profiles.v1development import (
    profiles_service_pb2_grpc as stubs,
)

ABORTED = "abort-marker"


def frame_types(tables, stack):
    locations = (tables.location_table[it] for it in stack.location_indices)
    attributes = (
        tables.attribute_table[index]
        for location in locations
        for index in location.attribute_indices
    )
    return {
        it.value.string_value
        for it in attributes
        if tables.string_table[it.key_strindex] == "profile.frame.type"
    }


class Receiver(stubs.ProfilesServiceServicer):
    def Export(self, request, context):
        tables, counts = request.dictionary, [0, 0, 0]
        for resource in request.resource_profiles:
            for sample in resource.scope_profiles[0].profiles[0].samples:
                types = frame_types(tables, tables.stack_table[sample.stack_index])
                count = len(sample.timestamps_unix_nano)
                counts[0] += count
                counts[1] += count * (ABORTED not in types)
                counts[2] += count * bool(types - {"native", "kernel", "go", ABORTED})
        print(counts, flush=True)
        return service.ExportProfilesServiceResponse()


server = grpc.server(ThreadPoolExecutor(1))
stubs.add_ProfilesServiceServicer_to_server(Receiver(), server)
server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
print("receiving", flush=True)
server.wait_for_termination()
