"""`python -m pan_ros` is the `pan` command."""

import sys

from pan_ros.cli import main

sys.exit(main())
