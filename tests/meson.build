# Test code takes far longer to optimise than to run.
gtest = declare_dependency(compile_args: ['-O0', '-U_FORTIFY_SOURCE'],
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
if get_option('b_sanitize') == 'none' and not meson.is_cross_build()
  subdir('sanitized')
endif
if have_dpdk
  subdir('dpdk')
endif
