"""The diffusion Kalman filter: consensus on information (as by Battistelli and Chisci)."""

from lmsnet_node.protocols.diffusion import AdaptThenCombine


class DiffusionKalman(AdaptThenCombine):
    """The diffusion Kalman filter is ATC on the information (Omega, xi) that filters/kalman.py keeps.

        (Omega, xi)_k = sum_l a_kl step((Omega, xi)_l)

    The mean is convex, so Omega stays positive definite.
    """

    own_filter = "kalman"
    observes_its_step = False
