"""The OpenVINO engine. Importing this package disables OpenVINO's telemetry."""

import sys

# OpenVINO posts usage data on import, unless its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
