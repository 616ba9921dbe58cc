subdir('cli')

# It is linked here, so that it is build/tools/weft.
weft_command = executable('weft', subcommand_sources,
  override_options: joined_for_quick_build,
  dependencies: [command, decode_command, probe, transport, dependency('CLI11')],
  install: true)

if meson.can_run_host_binaries()
  foreach page, section : {'weft.1': 'man1', 'weft-settings.7': 'man7'}
    custom_target(page, output: page, command: [weft_command, 'manual', page], capture: true,
      install: true, install_dir: get_option('mandir') / section)
  endforeach
endif

subdir('bench')
