from setuptools import find_packages, setup

# recipes/ is at the top of the repository, where people look, and is installed inside `trainer`.
setup(
    packages=[
        *find_packages(include=["trainer", "trainer.*", "module_maps", "module_maps.*"]),
        "trainer.recipes",
    ],
    package_dir={"trainer.recipes": "recipes"},
)
