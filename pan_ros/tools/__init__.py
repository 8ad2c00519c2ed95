"""The demo, the replay and the benchmark. The product never imports them."""
