from sublet.api.policy import PoolSpec


class JobKind:
    one_task_per_pod = True
    admits_gated_pods = False
    has_rollouts = False

    def manages(self, spec: PoolSpec) -> bool:
        return spec.template_ref is not None
