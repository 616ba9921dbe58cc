fs = import('fs')

profiles = []
foreach name : ['default', 'chelsio-t3', 'chelsio-t5', 'chelsio-t6', 'chelsio-t6-windows', 'intel-e810',
                'connectx-5', 'bnxt-re', 'siw', 'rxe']
  profiles += '{"@0@", R"toml(@1@)toml"},'.format(name, fs.read('profiles' / name + '.toml'))
endforeach
configure_file(input: 'built_in_profiles.inc.in', output: 'built_in_profiles.inc',
  configuration: {'PROFILES': '\n'.join(profiles)})

# A header, so that another prefix recompiles one file.
directories = configuration_data()
directories.set_quoted('WEFT_BINARY_DIR', get_option('prefix') / get_option('bindir'))
directories.set_quoted('WEFT_LIBRARY_DIR', get_option('prefix') / private_dir)
configure_file(output: 'directories.h', configuration: directories)

toml = dependency('tomlplusplus')
command_lib = static_library('command',
  'command/configuration.cpp',
  'command/launch.cpp',
  'command/preloadable.cpp',
  'command/processes.cpp',
  'command/profile.cpp',
  'command/settings_file.cpp',
  'command/traffic_watch.cpp',
  override_options: joined_for_quick_build,
  dependencies: [host, toml, trace])
command = declare_dependency(link_with: command_lib, dependencies: host)

subdir('decode')
subdir('probe')

# Each subcommand registers itself, so its file is listed here, not in a library that the linker could skip.
subcommand_sources = files(
  'command/main.cpp',
  'cluster/cluster_command.cpp',
  'cluster/ctl_command.cpp',
  'cluster/hosts.cpp',
  'cluster/jobs.cpp',
  'cluster/network.cpp',
  'cluster/node.cpp',
  'command/complete_command.cpp',
  'command/doctor_command.cpp',
  'command/env_command.cpp',
  'command/loopback_check.cpp',
  'command/manual_command.cpp',
  'command/profiles_command.cpp',
  'command/run_command.cpp',
  'command/settings_command.cpp',
  'stat/stat_command.cpp',
  'stat/text.cpp')

install_data('completion/weft.bash', rename: 'weft',
  install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('completion/weft.zsh', rename: '_weft', install_dir: get_option('datadir') / 'zsh/site-functions')
