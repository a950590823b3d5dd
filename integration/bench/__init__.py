"""The benchmarks behind docs/performance.md. They print figures, and assert no speed."""
