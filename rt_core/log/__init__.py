"""Recording a run, and reading, summarising, replaying and plotting it."""
