"""What is to be computed: types, problems, workloads and operands' places in memory. Knows no GPU."""

from tilewright.problem.epilogue import Epilogue
from tilewright.problem.gemm import Operand, Problem
from tilewright.problem.span import Span
from tilewright.problem.workload import Workload

__all__ = ["Epilogue", "Operand", "Problem", "Span", "Workload"]
