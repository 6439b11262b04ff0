import pkgutil

from loadgen.workload import formats


def test_each_module_is_one_listed_format():
    assert sorted(module.name for module in pkgutil.iter_modules(formats.__path__)) == sorted(formats.MODULES)
    assert len({each.name for each in formats.all_formats()}) == len(formats.MODULES)
