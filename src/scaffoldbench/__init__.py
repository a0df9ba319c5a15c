"""Run one model through different coding-agent scaffolds, and compare them with error bars."""
