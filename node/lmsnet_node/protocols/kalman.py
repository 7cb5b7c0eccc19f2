"""The diffusion Kalman filter: consensus on information (as by Battistelli and Chisci)."""

from lmsnet_node.protocols.diffusion import AdaptThenCombine


class DiffusionKalman(AdaptThenCombine):
    """ATC on the information (Omega, xi) of filters/kalman.py. The mean is convex, so Omega stays positive definite."""

    own_filter, observes_its_step = "kalman", False
