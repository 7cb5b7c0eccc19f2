"""Local adaptive filters. They touch no socket, file, clock or global random state."""

from lmsnet_node.catalog import Catalog
from lmsnet_node.filters.base import Filter
from lmsnet_node.filters.cg import CG
from lmsnet_node.filters.lms import LMS, NLMS, Huber
from lmsnet_node.filters.moment_rls import MomentRLS
from lmsnet_node.filters.partial import MMax, Periodic, Sequential, Stochastic
from lmsnet_node.filters.rls import RLS

FILTERS = Catalog[Filter](
    __name__,
    {
        "lms": "lms:LMS",
        "nlms": "lms:NLMS",
        "huber": "lms:Huber",
        "rls": "rls:RLS",
        "cg": "cg:CG",
        "moment-rls": "moment_rls:MomentRLS",
        "apa": "affine_projection:APA",
        "sign-error": "sign_error:SignError",
        "leaky": "leaky:Leaky",
        "zero-attracting": "zero_attracting:ZeroAttracting",
        "ipnlms": "proportionate:IPNLMS",
        "correntropy": "correntropy:Correntropy",
        "variable-step": "variable_step:VariableStep",
        "kalman": "kalman:Kalman",
    },
)

__all__ = [
    "CG",
    "FILTERS",
    "LMS",
    "NLMS",
    "RLS",
    "Filter",
    "Huber",
    "MMax",
    "MomentRLS",
    "Periodic",
    "Sequential",
    "Stochastic",
]
