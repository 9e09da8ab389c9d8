"""What the end of a pod means for the attempt that it ran."""

from sublet.controllers.framework.cluster import Pod
from sublet.controllers.ledger.attempts import End


def end_of_pod(pod: Pod) -> End:
    """Of a pod that has ended by itself. A failure quotes the kubelet."""
    cause = f" {pod.failure.message}" if pod.failure else ""
    if pod.passed_storage_limit:
        return End("failed", "StorageLimitExceeded", f"Its worker passed its storage limit.{cause}")
    if pod.ended == "oom":
        return End("oom", "OutOfMemory", "Its Job was killed for memory.")
    if pod.ended == "succeeded":
        return End("succeeded", "Succeeded", "Its Job succeeded.")
    message, output = f"Its Job failed.{cause}", pod.failure.output if pod.failure else ""
    with_output = f"{message.removesuffix('.')}: {output}" if output else None
    return End("failed", "Failed", message, private_message=with_output)
