#!/bin/bash
- { rocblas_function: "rocblas_dgemm", transA: 'N', transB: 'N', M: 880, N: 46, K: 250, alpha: 1.0, lda: 880, ldb: 250, beta: 0.0, ldc: 880, call_count: 19 }
- {rocblas_function: gemm_batched_ex, transA: T, transB: N, M: 136, N: 80, K: 48, a_type: i8_r, b_type: i8_r, c_type: i32_r, d_type: i32_r, compute_type: i32_r, batch_count: 12, call_count: 4}
