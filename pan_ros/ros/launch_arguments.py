"""Settings as launch arguments."""

import json
from dataclasses import fields
from typing import Any

from launch.actions import DeclareLaunchArgument

from launch import LaunchContext
from pan_ros.ros.settings import OVERRIDES_FLAG, convert_to_parameter_value
from pan_ros.settings import coerce_value


def declare_arguments(
    *settings_classes: type[Any], exclude: tuple[str, ...] = ()
) -> list[DeclareLaunchArgument]:
    """Declare an argument for each setting. Its empty default leaves the value to the parameter file."""
    return [
        DeclareLaunchArgument(setting.name, default_value="", description=setting.metadata["doc"])
        for settings_class in settings_classes
        for setting in fields(settings_class)
        if setting.name not in exclude
    ]


def read_arguments(
    context: LaunchContext, *settings_classes: type[Any], exclude: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Return the parameter value of each setting whose argument is not empty."""
    return {
        setting.name: convert_to_parameter_value(coerce_value(setting, text))
        for settings_class in settings_classes
        for setting in fields(settings_class)
        if setting.name not in exclude and (text := context.launch_configurations.get(setting.name))
    }


def format_overrides(parameters: dict[str, Any]) -> list[str]:
    """Return the command-line arguments that give `parameters` precedence over any parameter file.

    The `parameters` of launch's `Node` cannot guarantee that: rcl merges all files by section name, and
    then applies the sections in order of first appearance, so a file's `pan:` can follow launch's `/**:`.
    """
    return [OVERRIDES_FLAG, json.dumps(parameters)]
