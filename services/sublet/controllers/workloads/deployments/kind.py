from sublet.api.policy import PoolSpec


class DeploymentKind:
    one_task_per_pod = False
    admits_gated_pods = True
    has_rollouts = True

    def manages(self, spec: PoolSpec) -> bool:
        return spec.target_ref is not None
