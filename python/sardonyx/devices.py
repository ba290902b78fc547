"""How `onnxruntime` describes devices and their memory. Sardonyx has one of each: the CPU's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from sardonyx import errors
from sardonyx.providers import CPU


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfoDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtDeviceVendorId(IntEnum):
    """The vendors' PCI ids."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtExecutionProviderDevicePolicy(IntEnum):
    """Every policy chooses the CPU."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


def check_device(device: str | OrtDevice) -> None:
    if isinstance(device, str) and device.lower() != "cpu":
        raise errors.InvalidArgument(f"Sardonyx has no {device} device")


class OrtDevice:
    """The CPU. It also stands for the native class of this name, which is made from numbers."""

    def __init__(self, device: OrtDevice | int = 0, *details: int) -> None:
        if isinstance(device, int) and device != self.cpu():
            raise errors.InvalidArgument(f"Sardonyx has no device of type {device}")

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        check_device(ort_device_name)
        return OrtDevice()

    @staticmethod
    def cpu() -> int:
        return OrtMemoryInfoDeviceType.CPU

    @staticmethod
    def cuda() -> int:
        return OrtMemoryInfoDeviceType.GPU

    @staticmethod
    def default_memory() -> int:
        return OrtDeviceMemoryType.DEFAULT

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return self.cpu()

    def device_vendor_id(self) -> int:
        return OrtDeviceVendorId.NONE

    def device_mem_type(self) -> int:
        return self.default_memory()

    def _get_c_device(self) -> OrtDevice:
        return self


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        return OrtMemoryInfo(name, allocator_type, device_id, OrtMemType.DEFAULT, device_mem_type, vendor_id)


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = CPU
    ep_vendor: str = "Sardonyx"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        return OrtMemoryInfo() if memory_type == OrtDeviceMemoryType.DEFAULT else None


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


class OrtArenaCfg:
    """Accepted and ignored: a run's memory is planned."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: Any) -> None:
        names = ["max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk"]
        is_mapping = len(settings) == 1 and isinstance(settings[0], Mapping)
        vars(self).update(settings[0] if is_mapping else zip(names, settings, strict=True))


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    """Accepted and ignored for the CPU."""
    check_device(memory_info.name)


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None
) -> None:
    """Accepted and ignored for the CPU."""
    check_device(memory_info.name)
