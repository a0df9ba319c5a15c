"""Statistics on stored runs: pass rates, comparisons, the regression gate and the token audit."""
