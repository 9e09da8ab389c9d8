"""All of Sublet on one machine: the memory bus, the simulated cluster, and a local process for each pod."""
