from sublet.controllers.framework.cluster import ClusterError


def crash_after(connection, writes):
    """That many patches are made, and the last of them raises in place of its answer. Later ones work."""
    patch, made = connection.patch, []

    async def crashing(*args, **query):
        made.append(await patch(*args, **query))
        if len(made) == writes:
            raise ClusterError("Crashed.")
        return made[-1]

    connection.patch = crashing
