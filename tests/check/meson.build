# The tests read file names and lines in backtraces.
qp_pair = declare_dependency(compile_args: '-g', dependencies: [ibverbs, rdmacm],
  link_with: static_library('qp_pair', 'pair.c', c_args: '-g', dependencies: [ibverbs, rdmacm]))
executable('mistakes', 'mistakes.c', dependencies: [qp_pair, weftdv])
