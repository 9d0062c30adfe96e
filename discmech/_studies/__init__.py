"""Experiments on methods: convergence, cost, comparisons and the audit."""
