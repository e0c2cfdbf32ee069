"""Turn snapshots into metrics, and serve them."""

import gputop  # noqa: F401  (it installs the hook that forwards this package's old names)
