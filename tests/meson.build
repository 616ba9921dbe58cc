# Test code takes far longer to optimise than to run.
gtest = declare_dependency(compile_args: '-O0',
  dependencies: [dependency('gtest', main: true), dependency('gmock')])

subdir('core')
subdir('mpa')
subdir('ddp_rdmap')
subdir('roce')
subdir('transport')
subdir('provider')
subdir('stock')
subdir('devices')
subdir('tools')
subdir('trace')
subdir('interop')
subdir('verbs')
subdir('fuzz')
subdir('check')
subdir('stat')
subdir('apps')
subdir('trust')
if get_option('b_sanitize') == 'none'
  subdir('sanitized')
endif
if have_dpdk
  subdir('dpdk')
endif
