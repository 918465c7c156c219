"""This machine's processor, as the `name: value` lines that a fingerprint has for one."""

import functools
import itertools
import platform
import re
from collections.abc import Mapping
from pathlib import Path

FEATURE_FIELDS = ("flags", "Features")
"""On x86 and on Arm."""
# LLVM picks instructions by the features, and schedules them by the model.
_CPUINFO_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
FIELDS = ("system", "machine", *_CPUINFO_FIELDS, *FEATURE_FIELDS, "host")

# Flags for the kernel's own use (clocks, paging, power, hypervisors, mitigations), which differ
# between equal processors. Any other flag may stand for instructions, so it counts.
_SYSTEM_FLAGS = """
    acpi amd_dcm amd_ibpb_ret amd_lbr_v2 amd_ppin aperfmperf apic apicv arat arch_capabilities
    arch_lbr arch_perfmon art avic bpext brs bts bus_lock_detect cat_l2 cat_l3 cdp_l2 cdp_l3
    cmp_legacy constant_tsc cpb cppc cpuid cpuid_fault cqm cqm_llc cqm_mbm_local cqm_mbm_total
    cqm_occup_llc cr8_legacy dca de debug_swap decodeassists ds_cpl dtes64 dtherm dts epb ept ept_ad
    est evtstrm extapic extd_apicid flexpriority flush_l1d flushbyasid fxsr_opt hfi ht hw_pstate hwp
    hwp_act_window hwp_epp hwp_notify hwp_pkg_req hypervisor ibpb ibrs ibrs_enhanced ibs ibt ida
    intel_ppin intel_pt invpcid invpcid_single irperf la57 lbrv mba mca mce md_clear monitor msr
    mtrr nonstop_tsc nopl npt nrip_save nx ospke osvw overflow_recov pae pat pausefilter pbe pcid
    pconfig pdcm pdpe1gb pebs perfctr_core perfctr_llc perfctr_nb perfmon_v2 pfthreshold pge pku pln
    pse pse36 pti pts rapl rdt_a rep_good sdbg sep sev sev_es sev_snp sgx sgx_lc skinit smap smca
    sme smep smx split_lock_detect ss ssbd ssbs stibp succor svm svm_lock tce tm tm2 tme topoext
    tpr_shadow tsc_adjust tsc_deadline_timer tsc_known_freq tsc_reliable tsc_scale umip user_shstk
    v_spec_ctrl v_vmsave_vmload vgif vmcb_clean vme vmmcall vmx vnmi vpid wbnoinvd wdt x2apic x2avic
    xsaveerptr xsaves xtopology xtpr
"""

# Instructions that a compiler emits only where a program names them, as XLA's never do, and hints
# about the speed of others.
_NEVER_NEEDED = """
    3dnowprefetch adx aes avx512_vp2intersect cldemote clflush clflushopt clwb clzero enqcmd erms
    fsgsbase fsrm fxsr hle movdir64b movdiri mwaitx pclmulqdq rdpid rdpru rdrand rdseed rdtscp rtm
    serialize sha_ni syscall tsc tsxldtrk vaes vpclmulqdq waitpkg xgetbv1 xsave xsavec xsaveopt
"""

ISAS = {
    "AVX512_BF16": "amx",
    "AVX512_VNNI": "amx|avx512_bf16",
    "AVX512": "amx|avx512_bf16|avx512_vnni",
    "AVX2": "amx|avx512",
    "AVX": "amx|avx512|avx2|fma",
    "SSE4_2": "amx|avx|fma|f16c",
}
"""Values of `--xla_cpu_max_isa`, newest first, and the features that XLA turns off for each."""


def features(fields: Mapping[str, str]) -> set[str]:
    """Those that XLA's code may use."""
    listed = {each for name in FEATURE_FIELDS for each in fields.get(name, "").split()}
    return listed.difference(_NEVER_NEEDED.split())


def capped(fields: Mapping[str, str], isa: str) -> Mapping[str, str]:
    """The processor as XLA sees it under `--xla_cpu_max_isa`."""
    if isa not in ISAS or "flags" not in fields:
        return fields
    kept = [each for each in fields["flags"].split() if not re.match(ISAS[isa], each)]
    return {**fields, "flags": " ".join(kept)}


@functools.cache
def this_processor() -> Mapping[str, str]:
    try:
        # Reading the whole file makes the kernel sample every core's clock.
        with Path("/proc/cpuinfo").open() as cpuinfo:
            fields = from_lines("".join(itertools.takewhile(str.strip, cpuinfo)))
    except OSError:
        fields = {}
    found = {"system": platform.system(), "machine": platform.machine()}
    found |= {name: fields[name] for name in _CPUINFO_FIELDS if name in fields}
    for name in FEATURE_FIELDS:
        if name in fields:
            found[name] = " ".join(sorted(set(fields[name].split()) - set(_SYSTEM_FLAGS.split())))
            return found
    # Code for features that a CPU lacks crashes, so a host that hides them shares with no other.
    return found | {"host": platform.node()}


def as_lines(fields: Mapping[str, str]) -> str:
    return "".join(f"{name}: {value}\n" for name, value in fields.items())


def from_lines(text: str) -> dict[str, str]:
    lines = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}
