GlobalParameters:
  PrintLevel: 1
BenchmarkProblems:
  - - {OperationType: GEMM, DataType: H, HighPrecisionAccumulate: true, TransposeA: true, TransposeB: false, Batched: true}
    - &group
      JoinParameters: [MacroTile]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Range: [[48, 100], 0, [3], [40]]
            - Exact: [376, 104, 2, 168, 378, 378, 0, 172]
    - <<: *group
