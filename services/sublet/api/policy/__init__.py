"""The custom resources Grid, Tenant, Pool and Headroom, for the cluster and for policy files alike.

Each kind has a module, and `collection` holds them together as a `Policy`. `conflicts` checks the objects
against each other, `schedule` applies their windows, and `status` has what Sublet writes back. The
models' docstrings are published: `make schemas` copies them into the CRDs and the policy reference.
"""

from sublet.api.policy.base import API_VERSION, Amounts, Metadata, Object, key_of
from sublet.api.policy.collection import AnyObject, Conflict, Policy
from sublet.api.policy.grid import Grid, GridSpec
from sublet.api.policy.headroom import Headroom, HeadroomSpec, TolerationSpec
from sublet.api.policy.pool import Pool, PoolSpec, PoolWindow, TargetRef, TemplateRef, WorkerSpec
from sublet.api.policy.tenant import Tenant, TenantSpec, Window
