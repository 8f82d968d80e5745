"""Recording a run, and reading, summing up, replaying and plotting it."""
