# The tests read file names and lines in backtraces.
qp_pair = declare_dependency(compile_args: '-g', sources: files('pair.c'), include_directories: root_include,
  link_with: example_support, dependencies: [ibverbs, rdmacm])
executable('mistakes', 'mistakes.c', dependencies: [qp_pair, weftdv])
