#!/usr/bin/env python3
"""Record a profile through profd's gRPC API and save it as a pprof file.

It needs grpcio, and stubs generated from the .proto file:

    mkdir stubs
    python -m grpc_tools.protoc -Iproto --python_out=stubs --pyi_out=stubs \\
        --grpc_python_out=stubs profd/v1/profiler.proto
    PYTHONPATH=stubs python examples/pull_profile.py unix:/run/profd/profd.sock 10 out.pb.gz
"""

# The generated gRPC stubs have no annotations.
# mypy: allow-untyped-calls

import argparse
import sys
from datetime import timedelta
from pathlib import Path

import grpc
from profd.v1 import profiler_pb2, profiler_pb2_grpc

# After a recording the daemon may wait a few seconds for names.
PATIENCE_SECONDS = 30


def record(target: str, seconds: float) -> tuple[bytes, profiler_pb2.ProfileSummary]:
    """Return the next `seconds` as gzipped pprof, and what that profile covers."""
    request = profiler_pb2.RecordRequest()
    request.duration.FromTimedelta(timedelta(seconds=seconds))
    pprof = bytearray()
    with grpc.insecure_channel(target) as channel:
        stub = profiler_pb2_grpc.ProfilerServiceStub(channel)
        for response in stub.Record(request, timeout=seconds + PATIENCE_SECONDS):
            pprof += response.chunk.pprof
            if response.chunk.HasField("summary"):
                return bytes(pprof), response.chunk.summary
    raise EOFError("the daemon ended the call before the profile was complete")


def main() -> None:
    parser = argparse.ArgumentParser(description="Record a profile from profd.")
    parser.add_argument("target", help="such as unix:/run/profd/profd.sock")
    parser.add_argument("seconds", type=float, help="how long to record")
    parser.add_argument("output", type=Path, help="such as out.pb.gz")
    args = parser.parse_args()
    if not 0 < args.seconds <= 86400:
        parser.error("seconds must be above 0, and a day at most")
    try:
        pprof, summary = record(args.target, args.seconds)
        args.output.write_bytes(pprof)
    except grpc.RpcError as error:
        sys.exit(f"error: {args.target}: {error.details()}")
    except (EOFError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Saved {summary.samples} samples to {args.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
