// The rules are installed outside the checkout. See page_checks.py.
import { createRequire } from "node:module";

const { configs } = createRequire(`${process.env.ESLINT_RULES}/`)("@eslint/js");
const message = "Text reaches the page only as text. Use `h` or `fill`.";
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc", "setHTMLUnsafe"];

export default [
  configs.recommended,
  {
    rules: {
      "no-undef": "off", // tsc knows the browser's names.
      eqeqeq: "error",
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message }))],
    },
  },
];
