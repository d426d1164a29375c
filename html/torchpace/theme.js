// Light or dark: the system's choice until the visitor makes one.
"use strict";

function storedTheme(chosen) {
  try {
    if (chosen) localStorage.setItem("torchpace-theme", chosen);
    return localStorage.getItem("torchpace-theme");
  } catch {
    return chosen; // storage is switched off
  }
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = storedTheme(dark ? "light" : "dark");
}

document.documentElement.style.colorScheme = storedTheme() ?? "";
