# The whole provider once more under ASan and UBSan, and once under ThreadSanitizer. `RDMAV_DRIVERS` selects one.
# Most of a compiler's time goes into headers, so the sources are joined into a few units.
join_sources = ['env', 'PYTHONPATH=' + meson.project_source_root() / 'tools', find_program('python3'), '-Bm',
  'lint.units', '@OUTPUT@', '--', '@INPUT@']
provider_units = []
foreach name, part : {
  'core': [core_sources, 2],
  'protocols': [[mpa_sources, ddp_rdmap_sources, roce_sources], 2],
  'transport': [[transport_sources, trace_sources], 2],
  'provider': [provider_sources, 6]}
  outputs = []
  foreach number : range(part[1])
    outputs += '@0@_@1@.cpp'.format(name, number)
  endforeach
  provider_units += custom_target(name + '_units', input: part[0], output: outputs, command: join_sources)
endforeach

# GCC warns of a type from an unnamed namespace in any file that is included.
unit_args = ['-O0', '-g1'] + cxx.get_supported_arguments('-Wno-subobject-linkage')
asan_args = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
tsan_args = ['-fsanitize=thread']
foreach name, args : {'asan': asan_args, 'tsan': tsan_args}
  shared_module('weft-@0@-rdmav34'.format(name), provider_units, cm_id_source,
    cpp_args: unit_args + args,
    include_directories: [root_include, weftdv_include],
    dependencies: [fmt, isal, libdw_headers, liburing, threads, verbs_headers],
    link_args: args + provider_link_args)
endforeach

executable('verbs_test_asan',
  custom_target('verbs_units', input: verbs_test_sources, output: ['verbs_0.cpp', 'verbs_1.cpp'],
    command: join_sources),
  cpp_args: unit_args + asan_args, link_args: asan_args, include_directories: root_include,
  dependencies: [gtest, rdmacm, threads, weftdv])
foreach name, source : {'mixed': soak_mixed, 'churn': soak_churn}
  executable('soak_@0@_tsan'.format(name), source, soak_support,
    c_args: tsan_args + ['-g1'], link_args: tsan_args, dependencies: [rdmacm, ibverbs, threads])
endforeach
