"""The environment variables that measured code and its build may see."""

import os
from fnmatch import fnmatchcase

# Where things are, and how to reach a package index. Nothing that tunes a library: that belongs in the suite's
# `env`, where it is the same on every worker.
_MEASURING = """
    PATH HOME USER LOGNAME LANG LC_* TZ TMPDIR XDG_CACHE_HOME LD_LIBRARY_PATH LIBRARY_PATH CPATH CC CXX
    CUDA_HOME CUDA_PATH ROCM_PATH OPENBLAS_CORETYPE OPENBLAS_L2_SIZE TORCH_HOME
    TPU_ACCELERATOR_TYPE TPU_CHIPS_* TPU_HOST_BOUNDS TPU_LIBRARY_PATH TPU_SKIP_MDS_QUERY TPU_TOPOLOGY* TPU_WORKER_*
    TPU_PROCESS_* TPU_VISIBLE_* CLOUD_TPU_TASK_ID
    HF_HOME HF_ENDPOINT HF_HUB_CACHE HF_HUB_OFFLINE HF_HUB_*_TIMEOUT HF_HUB_DISABLE_*
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NO_PROXY no_proxy
""".split()  # noqa: SIM905
_PROXIES = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"]
_BUILDING = """
    UV_CACHE_DIR UV_CONFIG_FILE UV_DEFAULT_INDEX UV_INDEX UV_INDEX_* UV_EXTRA_INDEX_URL UV_FIND_LINKS UV_OFFLINE
    UV_HTTP_* UV_NATIVE_TLS UV_SYSTEM_CERTS UV_KEYRING_PROVIDER UV_LINK_MODE UV_PYTHON_* UV_TORCH_BACKEND
    UV_CONCURRENT_* UV_INSECURE_HOST UV_LOCK_TIMEOUT SSL_CLIENT_CERT
    XDG_CONFIG_HOME XDG_DATA_HOME NETRC SSH_AUTH_SOCK GIT_SSH_COMMAND GIT_SSL_CAINFO
    MAX_JOBS TORCH_CUDA_ARCH_LIST CFLAGS CXXFLAGS LDFLAGS CMAKE_*
""".split()  # noqa: SIM905


def for_measuring(also: list[str]) -> dict[str, str]:
    proxies = {name: url for name, url in matching(_PROXIES).items() if "@" not in url}
    return proxies | matching(_MEASURING + also)


def for_building() -> dict[str, str]:
    return matching(_MEASURING + _PROXIES + _BUILDING)


def matching(patterns: list[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if any(fnmatchcase(name, one) for one in patterns)}
