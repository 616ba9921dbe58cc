# Joins the page's sources into one string, which html_output.cpp includes.
page_script = ''
foreach name : ['elements', 'events', 'steps', 'capture', 'address', 'diagram', 'inspector', 'summary',
                'filters', 'main']
  page_script += fs.read(name + '.js')
endforeach
page_text = fs.read('page.html').replace('@STYLE@', fs.read('page.css')).replace('@SCRIPT@', page_script)
configure_file(input: 'html_page.inc.in', output: 'html_page.inc', configuration: {'PAGE': page_text})
