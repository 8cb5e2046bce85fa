"""What nvidia-smi says of a GPU."""

import shutil
import subprocess


def _query(device: str | int, field: str) -> str:
    if not (tool := shutil.which("nvidia-smi")):
        return ""
    command = [tool, f"--id={device}", f"--query-gpu={field}", "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if done.returncode else done.stdout.strip()


def gpu_name(device: str) -> str:
    """Empty if there is no such GPU."""
    return _query(device, "name")


def used_memory(device: int) -> str:
    """With its unit. It counts every process, and the driver's own memory for CUDA graphs."""
    return _query(device, "memory.used") or "an unknown amount"
