// ESLint's recommended rules, for modules that run in a browser.
const { builtinRules } = require("eslint/use-at-your-own-risk");

const recommended = [...builtinRules].filter(([, rule]) => rule.meta.docs.recommended);
const browser = `addEventListener atob Blob clearTimeout console DecompressionStream
  devicePixelRatio document getComputedStyle history ImageData innerHeight innerWidth location
  matchMedia requestAnimationFrame ResizeObserver Response setTimeout URLSearchParams`.split(/\s+/);

module.exports = [
  {
    files: ["*.js"],
    languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) },
    rules: Object.fromEntries(recommended.map(([name]) => [name, "error"])),
  },
];
