transport = declare_dependency(dependencies: core)
