bench_programs = []
foreach name, libraries : {'bare_sockets': [], 'registration': [ibverbs], 'scenarios': [ibverbs, rdmacm],
                           'cliffs': [ibverbs, rdmacm]}
  bench_programs += executable(name, name + '.cpp', dependencies: [core, libraries],
    build_by_default: get_option('tests'))
endforeach
alias_target('bench', bench_programs)
