import argparse
import importlib
import os
from pathlib import Path

from benchmarks import peers


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=peers.__doc__)
    parser.add_argument("peer", choices=peers.PEERS)
    parser.add_argument("workload", choices=peers.MAX_LENGTH)
    parser.add_argument("tokenizer", type=Path, help="a directory from benchmarks.environments.ensure_tokenizer")
    parser.add_argument("output_directory", type=Path, help="a new or empty directory")
    parser.add_argument("files", nargs="+", type=os.path.abspath)
    args = parser.parse_args()
    if args.workload not in (workloads := peers.PEERS[args.peer].workloads):
        parser.error(f"{args.peer} runs only these workloads: {', '.join(workloads)}")
    args.output_directory.mkdir(parents=True, exist_ok=True)
    if any(args.output_directory.iterdir()):
        parser.error(f"{args.output_directory} is not empty, and a peer would reuse its contents")
    # Network requests would add to a peer's time. For example, datasets reports every load to the hub.
    os.environ.update(
        HF_HUB_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true"
    )
    job = peers.PeerJob(args.workload, args.tokenizer.resolve(), args.output_directory.resolve(), args.files)
    importlib.import_module(f"benchmarks.peers.{args.peer}").run_peer(job)


if __name__ == "__main__":
    main()
