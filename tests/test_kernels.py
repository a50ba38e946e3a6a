import pytest

from pykernels.testing import check_kernel, runnable_kernels


@pytest.mark.parametrize("kernel", runnable_kernels("pykernels.ops"), ids=lambda kernel: kernel.name)
def test_kernel_meets_its_contract(kernel):
    check_kernel(kernel)
