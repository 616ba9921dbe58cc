alias_target('bench',
  executable('bare_tcp', 'bare_tcp.cpp', dependencies: core, build_by_default: get_option('tests')),
  executable('registration', 'registration.cpp', dependencies: [fmt, ibverbs],
    build_by_default: get_option('tests')))
