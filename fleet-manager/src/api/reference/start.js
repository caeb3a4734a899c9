SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  // Or else it may send the document's address to a validator on the internet.
  validatorUrl: null,
});
