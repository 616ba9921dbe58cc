// Builds the page's elements. Strings become text nodes, so nothing in a capture can become markup.
"use strict";

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(child => child));
  return made;
}

const byId = id => document.getElementById(id);

const withCommas = number => number.toLocaleString("en");

const counted = (number, noun) => `${withCommas(number)} ${noun}${number === 1 ? "" : "s"}`;

function entryOf(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}
