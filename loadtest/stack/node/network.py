"""The node's network: one bridge for pods, DNS for Services, and no route to anywhere else."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

from loadtest.stack.kubernetes.admin import Admin
from loadtest.stack.node.isolation import HOSTNAME
from loadtest.stack.node.machine import Machine
from loadtest.stack.process import Server, listens

NODE_IP, PODS = "10.244.0.1", "10.244.0.0/24"
API_SERVICE_IP, SERVICES = "10.96.0.1", "10.96.0.0/24"
DOMAIN = "cluster.local"
LIST_SERVICES_EVERY_S = 0.5

BRIDGE = {
    "type": "bridge",
    "bridge": "cni0",
    "isGateway": True,
    "hairpinMode": True,
    "ipam": {
        "type": "host-local",
        "ranges": [[{"subnet": PODS, "gateway": NODE_IP}]],
        "routes": [{"dst": SERVICES}],
    },
}


def set_up(machine: Machine) -> None:
    machine.write("/etc/hosts", f"127.0.0.1 localhost\n{NODE_IP} {HOSTNAME}\n")
    machine.write("/etc/resolv.conf", f"nameserver {NODE_IP}\n")
    plugins = {"cniVersion": "1.0.0", "name": "pods", "plugins": [BRIDGE]}
    machine.write("/etc/cni/net.d/pods.conflist", json.dumps(plugins))
    script = f"""
        ip link set lo up
        # With no address of its own, a bridge takes that of a pod, and changes it when the pod goes.
        ip link add cni0 address 02:00:00:00:00:01 type bridge
        ip address add {NODE_IP}/24 dev cni0
        ip link set cni0 up
        ip route add {SERVICES} dev cni0
        echo 1 > /proc/sys/net/ipv4/ip_forward
        echo 1 > /proc/sys/net/bridge/bridge-nf-call-iptables
        for name in iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore; do
            ln -s xtables-legacy-multi /usr/sbin/$name
        done
    """
    machine.run("sh", "-ec", script)


@contextmanager
def cluster_dns(machine: Machine, admin: Admin, log: Path) -> Iterator[None]:
    """dnsmasq stands in for CoreDNS. It knows the cluster's Services, and has no upstream."""
    stopped = threading.Event()

    def publish_services() -> None:
        published = ""
        while not stopped.wait(LIST_SERVICES_EVERY_S):
            with suppress(OSError, HTTPException):
                if (hosts := _service_hosts(admin)) != published:
                    machine.write("/etc/cluster-hosts/services", published := hosts)

    machine.write("/etc/cluster-hosts/services", "")
    command = machine.inside(
        *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"),
        *("--hostsdir=/etc/cluster-hosts", f"--listen-address={NODE_IP}", "--bind-interfaces"),
    )
    with Server("dnsmasq", command, log=log, ready=lambda: listens(53, NODE_IP)):
        publisher = threading.Thread(target=publish_services, daemon=True)
        publisher.start()
        try:
            yield
        finally:
            stopped.set()
            publisher.join()


def _service_hosts(admin: Admin) -> str:
    return "".join(
        f"{address} {service['metadata']['name']}.{service['metadata']['namespace']}.svc.{DOMAIN}\n"
        for service in admin.request("GET", "/api/v1/services")["items"]
        if (address := service["spec"].get("clusterIP", "None")) != "None"
    )
