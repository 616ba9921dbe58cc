# The whole provider once more under ASan and UBSan, and once under ThreadSanitizer. `RDMAV_DRIVERS` selects one.
asan_args = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
tsan_args = ['-fsanitize=thread']
foreach name, args : {'asan': asan_args, 'tsan': tsan_args}
  shared_module('weft-@0@'.format(name),
    core_sources, mpa_sources, ddp_rdmap_sources, roce_sources, trace_sources, transport_sources, provider_sources,
    override_options: ['unity=on', 'unity_size=40', 'optimization=0'],
    cpp_args: args + ['-g1', '-ftls-model=initial-exec'],
    include_directories: [root_include, weftdv_include],
    link_with: cm_id_lib,
    dependencies: [fmt, isal, libdw_headers, liburing, threads, verbs_headers],
    link_args: args + provider_link_args)
endforeach

executable('verbs_test_asan', verbs_test_sources,
  override_options: joined,
  cpp_args: asan_args + ['-g1'], link_args: asan_args, include_directories: root_include,
  dependencies: [gtest, rdmacm, threads, weftdv])
foreach name, source : {'mixed': soak_mixed, 'churn': soak_churn}
  executable('soak_@0@_tsan'.format(name), source, soak_support,
    c_args: tsan_args + ['-g1'], link_args: tsan_args, dependencies: [rdmacm, ibverbs, threads])
endforeach
executable('workers_tsan', workers_source, c_args: tsan_args + ['-g1'], link_args: tsan_args,
  include_directories: root_include, link_with: example_support, dependencies: [rdmacm, ibverbs, threads])
