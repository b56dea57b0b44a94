"""An OTLP receiver that holds requests to the specification, and prints a line for each.

receiver.py PORT [REPLY...]: the first requests get these replies, and the rest are accepted.
With the one reply LIMITED, it has the default limits that Pyroscope was seen to have.
"""

import json
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.profiles.v1development import (
    profiles_service_pb2 as service,
)
from opentelemetry.proto.collector.profiles.v1development import (
    profiles_service_pb2_grpc as stubs,
)

TABLES = ["mapping", "location", "function", "link", "string", "attribute", "stack"]


class Dictionary:
    """Notes which entries are read."""

    def __init__(self, tables):
        self.tables = {name: getattr(tables, f"{name}_table") for name in TABLES}
        self.used = {name: {0} for name in TABLES}

    def get(self, table, index):
        assert index >= 0
        self.used[table].add(index)
        return self.tables[table][index]

    def text(self, index):
        return self.get("string", index)

    def attributes(self, indices):
        entries = [self.get("attribute", index) for index in indices]
        return unique([(self.text(it.key_strindex), it.value) for it in entries])

    def frames(self, index):
        """Leaf first."""
        for place in self.get("stack", index).location_indices:
            location = self.get("location", place)
            kind = self.attributes(location.attribute_indices)["profile.frame.type"]
            mapping = self.get("mapping", location.mapping_index)
            assert mapping.memory_start == mapping.memory_limit == 0
            self.text(mapping.filename_strindex)
            build = self.attributes(mapping.attribute_indices)
            for line in location.lines:
                function = self.get("function", line.function_index)
                self.text(function.system_name_strindex)
                self.text(function.filename_strindex)
                name = self.text(function.name_strindex)
                assert name and kind in ("native", "kernel", "cpython", "jvm", "v8js")
                yield name, build.get("process.executable.build_id.gnu", "")

    def check(self):
        for name, table in self.tables.items():
            encoded = [
                it if name == "string" else it.SerializeToString() for it in table
            ]
            assert not encoded[0], f"entry 0 of {name} is not empty"
            assert len(set(encoded)) == len(encoded), f"{name} has repeats"
            assert len(self.used[name]) == len(table), f"{name} has orphans"


def unique(pairs):
    plain = {key: getattr(value, value.WhichOneof("value")) for key, value in pairs}
    assert len(plain) == len(pairs), "a key is there twice"
    return plain


def read(request):
    dictionary, profiles = Dictionary(request.dictionary), []
    for resource in request.resource_profiles:
        labels = unique([(it.key, it.value) for it in resource.resource.attributes])
        for profile in resource.scope_profiles[0].profiles:
            types = [
                f"{dictionary.text(it.type_strindex)}/{dictionary.text(it.unit_strindex)}"
                for it in (profile.sample_type, profile.period_type)
            ]
            is_off_cpu = types == ["off_cpu/nanoseconds"] * 2
            assert is_off_cpu or types in (
                ["samples/count", "cpu/nanoseconds"],
                ["memory/bytes"] * 2,
            )
            assert len(profile.profile_id) == 16 and any(profile.profile_id)
            stacks, seen, builds, times = Counter(), set(), set(), []
            links = set()
            for sample in profile.samples:
                attributes = dictionary.attributes(sample.attribute_indices)
                assert isinstance(attributes["process.pid"], int)
                states = ("blocked", "runnable") if is_off_cpu else (None,)
                assert attributes.get("thread.state") in states
                identity = (sample.stack_index, tuple(sample.attribute_indices))
                assert sample.timestamps_unix_nano or identity not in seen
                seen.add(identity)
                if (link := dictionary.get("link", sample.link_index)).trace_id:
                    ids = f"{link.trace_id.hex()} {link.span_id.hex()}"
                    links.add(f"{attributes.get('endpoint')} {ids}")
                times.extend(sample.timestamps_unix_nano)
                frames = list(dictionary.frames(sample.stack_index))
                builds.update(build for _, build in frames)
                names = [name for name, _ in reversed(frames)]
                [count] = sample.values
                stacks[";".join([attributes["process.executable.name"], *names])] += (
                    count
                )
            assert len(times) in (0, len(profile.samples))
            offsets = [it - profile.time_unix_nano for it in times]
            assert all(0 <= it < profile.duration_nano for it in offsets), offsets
            profiles.append(
                {
                    "id": profile.profile_id.hex(),
                    "type": types[0],
                    "start": profile.time_unix_nano,
                    "period": profile.period,
                    "times": len(set(times)),
                    "resource": labels,
                    "build_ids": sorted(builds),
                    "stacks": stacks,
                    "links": sorted(links),
                }
            )
    dictionary.check()
    return profiles


class RateLimit:
    """Charges each profile by itself, for its size as pprof with mappings for each sample."""

    RATE, BURST = 4 << 20, 2 << 20

    def __init__(self):
        # Other hosts have just used it up.
        self.tokens, self.time = 0, None

    def admits(self, request, profile):
        tables, size = request.dictionary, request.ByteSize()
        for sample in profile.samples:
            stack = tables.stack_table[sample.stack_index].location_indices
            mappings = {tables.location_table[it].mapping_index for it in stack}
            size += 6 * len(sample.attribute_indices) + 20 * len(mappings)
        now = time.monotonic()
        self.time = self.time or now
        tokens = min(self.BURST, self.tokens + self.RATE * (now - self.time))
        self.tokens, self.time = tokens - size if size <= tokens else tokens, now
        return size <= tokens and len(profile.samples) <= 16_000


class Receiver(stubs.ProfilesServiceServicer):
    def __init__(self, replies):
        self.limit = RateLimit() if replies == ["LIMITED"] else None
        self.replies = [] if self.limit else replies

    def refused(self, request):
        """Whether each profile is over the limit. The others are kept all the same."""
        profiles = [
            it.scope_profiles[0].profiles[0] for it in request.resource_profiles
        ]
        return [self.limit and not self.limit.admits(request, it) for it in profiles]

    def Export(self, request, context):
        reply = self.replies.pop(0) if self.replies else "OK"
        tenant = dict(context.invocation_metadata()).get("x-scope-orgid")
        refused = self.refused(request)
        line = {"reply": reply, "tenant": tenant, "limited": any(refused)}
        try:
            profiles = zip(read(request), refused, strict=True)
            line["profiles"] = [it for it, is_refused in profiles if not is_refused]
        except (AssertionError, LookupError, ValueError) as error:
            line["flaw"] = repr(error)
        print(json.dumps(line), flush=True)
        response = service.ExportProfilesServiceResponse()
        if any(refused):
            message = "push rate limit (4.0 MiB) exceeded"
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        elif reply == "PARTIAL":
            response.partial_success.rejected_profiles = 1
            response.partial_success.error_message = "one was too old"
        elif reply != "OK":
            context.abort(grpc.StatusCode[reply], "as scripted")
        return response


server = grpc.server(ThreadPoolExecutor(1))
stubs.add_ProfilesServiceServicer_to_server(Receiver(sys.argv[2:]), server)
server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
print("receiving", flush=True)
server.wait_for_termination()
