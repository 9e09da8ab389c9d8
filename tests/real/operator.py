"""A person who runs an installation with kubectl."""

import asyncio
import json

from loadtest.stack.waiting import until


class Operator:
    def __init__(self, plane, rig):
        self.plane = plane
        self.rig = rig
        self.namespace = rig.installation.name

    async def kubectl(self, *args, **options):
        return await asyncio.to_thread(self.plane.kubectl, f"--namespace={self.namespace}", *args, **options)

    async def patch(self, kind, name, **spec):
        await self.kubectl("patch", kind, name, "--type=merge", f"--patch={json.dumps({'spec': spec})}")

    async def until_shown(self, kind, columns, rows):
        """Wait until `kubectl get` shows these values in these columns, by the object's name."""
        shown = {}

        async def matches():
            nonlocal shown
            return (shown := await self._table(kind, columns.split())) == rows

        await until(matches, explain=lambda: f"It shows {shown}.")

    async def _table(self, kind, columns):
        head, *lines = (await self.kubectl("get", kind)).splitlines()
        return {
            line.split()[0]: " ".join(line[head.index(column) :].partition(" ")[0] for column in columns)
            for line in lines
        }

    async def until_accepted(self, kind, name, accepted):
        """Wait for the Accepted condition of the object's latest generation, and return its message."""
        await self.kubectl("wait", kind, name, f"--for=condition=Accepted={accepted}", "--timeout=60s")
        return await self.kubectl("get", kind, name, "--output=jsonpath={.status.conditions[0].message}")

    async def until_condition(self, kind, name, title, reason):
        """Wait until the condition has this reason, and return its message."""
        field = f'{{.status.conditions[?(@.type=="{title}")].%s}}'
        await self.kubectl("wait", kind, name, f"--for=jsonpath={field % 'reason'}={reason}", "--timeout=55s")
        return await self.kubectl("get", kind, name, f"--output=jsonpath={field % 'message'}")

    async def until_described(self, kind, name, *words):
        text = ""

        async def matches():
            nonlocal text
            return set(words) <= set((text := await self.kubectl("describe", kind, name)).split())

        await until(matches, explain=lambda: text)

    async def until_bound(self, workers):
        await self.rig.until(f"the workers are {workers}", lambda: self.rig.recorder.bound() == workers)

    def refusals(self):
        logs = {process.log for process in self.rig.installation.processes.values()}
        lines = [line for log in logs for line in log.read_text().splitlines()]
        return [line for line in lines if "Kubernetes answered 4" in line and "answered 409" not in line]
