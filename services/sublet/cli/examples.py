"""The examples that end each command's `--help`. A test checks that the command accepts them."""

EXAMPLES = {
    "audit": (
        "sublet audit policy.yaml events.jsonl",
        "sublet audit policy.yaml events.jsonl --outage 1h --json",
    ),
    "bridge": (
        "sublet bridge --kafka broker:9092 --prometheus http://prometheus:9090 \\\n"
        "    --tenant app-a --pool workers --waiting 'sum(queue_length)'",
    ),
    "cancel": ("sublet cancel --tenant alice --job nightly",),
    "completion": (
        'eval "$(sublet completion bash)"',
        'eval "$(sublet completion zsh)"',
        "sublet completion fish | source",
    ),
    "demo": ("sublet demo --report demo.html --save story",),
    "doctor": (
        "sublet doctor --kubeconfig ~/.kube/config --kafka broker:9092",
        "sublet doctor --kubeconfig ~/.kube/config --policy policy.yaml --json",
    ),
    "estimate": ("sublet estimate arrivals.csv --node cpu=8,memory=28Gi --pod cpu=1 --boot 5m",),
    "explain": (
        "sublet explain --kafka broker:9092 task price-4711",
        "sublet explain --events events.jsonl --policy policy.yaml pool app-a",
    ),
    "hold": (
        "sublet hold --tenant alice --count 2 --wait 10m -- ./benchmark.sh",
        "sublet hold --tenant alice --list",
    ),
    "import": (
        "sublet import keda.yaml --namespace shop > policy.yaml",
        "sublet import keda.yaml deployments.yaml --join main --tenant shop",
    ),
    "page": ("sublet page --kafka broker:9092",),
    "record": (
        "sublet record --kafka broker:9092 events.jsonl",
        "sublet record --kafka broker:9092 --workload --from 2026-03-02 --to 2026-03-03 monday.jsonl",
    ),
    "release": ("sublet release --kubeconfig ~/.kube/config team-a/workers",),
    "replay": ("sublet replay policy.yaml events.jsonl > decisions.jsonl",),
    "run": (
        "sublet run --kafka broker:9092 --kubeconfig ~/.kube/config",
        "sublet run scaler --kafka broker:9092",
        "sublet run --embedded --policy policy.yaml -- sh",
    ),
    "simulate": ("sublet simulate story/story.yaml story/story.csv --report report.html",),
    "status": ("sublet status --kafka broker:9092 --watch",),
    "submit": (
        "sublet submit --tenant alice --wait 'echo hello'",
        "sublet submit --tenant alice --job nightly --file tasks.csv",
    ),
    "topics": ("sublet topics --kafka broker:9092 --check", "sublet topics --print > topics.yaml"),
    "usage": ("sublet usage --kafka broker:9092 --from 2026-03-02 --by day --csv > usage.csv",),
    "validate": ("sublet validate grid.yaml tenants.yaml",),
    "wait": ("sublet wait --tenant alice price-4711",),
    "worker": ("sublet worker --gateway https://sublet-gateway.sublet:8470 -- python price.py",),
}
