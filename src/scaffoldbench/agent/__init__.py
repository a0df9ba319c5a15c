"""The one loop, and the scaffolds that configure it."""
