"""What `rensa_minhash.py` does besides near-deduplication: start its processes and read the documents."""

from benchmarks.peers import PeerJob, convert_files_in_parallel
from benchmarks.peers.rensa_minhash import read_texts


def run_peer(job: PeerJob) -> None:
    convert_files_in_parallel(job, _read_file)


def _read_file(job: PeerJob, file_index: int) -> None:
    read_texts(job.files[file_index])
