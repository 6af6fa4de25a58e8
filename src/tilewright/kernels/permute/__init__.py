"""The permuting kernels: they copy a tensor of any rank from any strides to any others."""

from tilewright.kernels.permute.launch import permute, plan

__all__ = ["permute", "plan"]
